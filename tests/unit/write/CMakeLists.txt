rankscope_unit_test(write rankscope_fast_deflate ZLIB::ZLIB)
