add_library(rankscope_public INTERFACE)
target_include_directories(rankscope_public INTERFACE .)
install(DIRECTORY rankscope DESTINATION include)
