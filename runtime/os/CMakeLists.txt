rankscope_library(os LINK ${CMAKE_DL_LIBS})
