rankscope_library(drain LINK rankscope_options rankscope_spool fmt::fmt Threads::Threads)
# Packing neighbouring fields into vectors makes their loads wait for the stores before them.
target_compile_options(rankscope_drain PRIVATE -fno-tree-slp-vectorize)
