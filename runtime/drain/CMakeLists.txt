rankscope_library(drain LINK rankscope_options)
