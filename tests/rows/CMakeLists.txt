samebit_test(rows samebit_schedules samebit_sim samebit_cuda)
# It fills large tensors.
set_source_files_properties(row_case.cpp PROPERTIES COMPILE_OPTIONS -O2)
