samebit_test(rows samebit_schedules samebit_sim samebit_cuda)
# These loop over millions of values.
set_source_files_properties(elementary_test.cpp pointwise_test.cpp row_case.cpp PROPERTIES COMPILE_OPTIONS -O2)
