target_sources(rankscope_recorder PRIVATE injection.cpp payloads.cpp registry.cpp)
