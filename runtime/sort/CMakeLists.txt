rankscope_library(sort LINK rankscope_spool)
