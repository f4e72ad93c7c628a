rankscope_library(read LINK rankscope_h5)
