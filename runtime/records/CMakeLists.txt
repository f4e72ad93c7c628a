rankscope_library(records COLD LINK rankscope_report)
