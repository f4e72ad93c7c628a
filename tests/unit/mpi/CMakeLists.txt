rankscope_unit_test(mpi rankscope_drain GTest::gmock)
