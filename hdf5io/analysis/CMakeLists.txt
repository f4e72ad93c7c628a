rankscope_library(analysis LINK rankscope_read fmt::fmt nlohmann_json::nlohmann_json)
