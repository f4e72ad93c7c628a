rankscope_library(spool LINK rankscope_vocabulary PkgConfig::ZSTD)
