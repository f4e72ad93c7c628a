target_sources(rankscope_recorder PRIVATE environment.cpp hooks.cpp task_prolog.cpp unrecorded.cpp)
