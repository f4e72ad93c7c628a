rankscope_library(analysis LINK rankscope_model rankscope_matching fmt::fmt Threads::Threads)
