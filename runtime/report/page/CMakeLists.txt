rankscope_library(page LINK rankscope_export)
