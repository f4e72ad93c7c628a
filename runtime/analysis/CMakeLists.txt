rankscope_library(analysis LINK rankscope_model fmt::fmt Threads::Threads)
