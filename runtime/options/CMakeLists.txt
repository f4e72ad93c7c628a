rankscope_library(options LINK rankscope_os)
