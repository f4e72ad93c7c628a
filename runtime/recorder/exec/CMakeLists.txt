target_sources(rankscope_recorder PRIVATE containers.cpp environment.cpp hooks.cpp task_prolog.cpp unrecorded.cpp)
