scenario_library(disk_faults ${PROJECT_SOURCE_DIR}/tests/durability/disk_faults.cpp)
