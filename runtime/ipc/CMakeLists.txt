rankscope_library(ipc COLD LINK rankscope_os rankscope_vocabulary)
