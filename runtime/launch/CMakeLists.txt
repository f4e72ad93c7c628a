# The only program of rankscope's that runs as root.
add_executable(rankscope-launch main.cpp cgroups.cpp)
set_target_properties(rankscope-launch PROPERTIES UNITY_BUILD ON)
rankscope_export_headers(rankscope-launch PRIVATE)
target_compile_options(rankscope-launch PRIVATE ${RANKSCOPE_COLD})
target_link_libraries(rankscope-launch PRIVATE rankscope_step)
target_link_options(rankscope-launch PRIVATE -static-libstdc++ -static-libgcc "LINKER:--gc-sections")
rankscope_install_private(rankscope-launch)
