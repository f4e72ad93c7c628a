rankscope_unit_test(sampling rankscope_sampling)
add_dependencies(sampling_test known_usage known_paths known_paths_plugin simulated_nvml)
target_compile_definitions(sampling_test PRIVATE
  KNOWN_USAGE="$<TARGET_FILE:known_usage>" KNOWN_PATHS="$<TARGET_FILE:known_paths>"
  KNOWN_PATHS_PLUGIN="$<TARGET_FILE:known_paths_plugin>"
  SIMULATED_NVML="$<TARGET_FILE:simulated_nvml>")
