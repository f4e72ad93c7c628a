cmake_minimum_required(VERSION 3.20)
project(count_events CXX)

find_package(rankscope REQUIRED)
add_executable(count_events count_events.cpp)
target_link_libraries(count_events PRIVATE rankscope::reader)
