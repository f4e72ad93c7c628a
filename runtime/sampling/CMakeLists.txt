if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  pkg_check_modules(LIBDW IMPORTED_TARGET GLOBAL libdw libelf)
endif()

if(LIBDW_FOUND)
  set(excluded no_call_paths.cpp)
  set(libdw PkgConfig::LIBDW)
else()
  rankscope_leave_out("call-path sampling (trace=cpu)" "it needs libdw, on x86-64 or aarch64")
  file(GLOB excluded RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" call_paths/*.cpp)
endif()

rankscope_library(sampling EXCLUDE ${excluded}
  LINK rankscope_drain rankscope_os fmt::fmt Threads::Threads ${CMAKE_DL_LIBS} ${libdw})
