# The only program of rankscope's that runs as root.
add_executable(rankscope-launch main.cpp)
target_compile_options(rankscope-launch PRIVATE ${RANKSCOPE_COLD})
target_link_libraries(rankscope-launch PRIVATE rankscope_step)
target_link_options(rankscope-launch PRIVATE -static-libstdc++ -static-libgcc "LINKER:--gc-sections")
rankscope_install_private(rankscope-launch)
