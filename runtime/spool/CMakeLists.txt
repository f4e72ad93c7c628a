rankscope_library(spool LINK PkgConfig::ZSTD)
