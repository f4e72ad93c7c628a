rankscope_unit_test(placement rankscope_test_machines)
target_compile_definitions(placement_test PRIVATE
  RANKSCOPE_DEFAULT_TOPOLOGIES="${PROJECT_SOURCE_DIR}/../shared/topologies")
