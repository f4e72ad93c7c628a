rankscope_library(os)
