rankscope_library(options COLD LINK rankscope_os rankscope_wire)
