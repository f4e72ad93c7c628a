rankscope_library(spool LINK rankscope_os rankscope_vocabulary PkgConfig::ZSTD)
