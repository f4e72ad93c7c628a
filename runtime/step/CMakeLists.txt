# What the plugin, `rankscope run` and the agent share. It needs no library but the C++ runtime.
rankscope_library(step COLD LINK rankscope_ipc rankscope_options Threads::Threads)
