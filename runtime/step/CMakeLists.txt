# What the plugin, `rankscope run` and the agent share. It needs no library but the C++ runtime.
rankscope_library(step EXCLUDE launch_main.cpp LINK rankscope_options)

add_executable(rankscope-launch launch_main.cpp)
target_link_libraries(rankscope-launch PRIVATE rankscope_step)
target_link_options(rankscope-launch PRIVATE -static-libstdc++ -static-libgcc "LINKER:--gc-sections")
rankscope_install_private(rankscope-launch)
