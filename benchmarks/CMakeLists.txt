find_package(nlohmann_json REQUIRED)

add_executable(costate-bench main.cpp measure.cpp workloads.cpp)
costate_configure(costate-bench)
target_link_libraries(costate-bench PRIVATE costate::costate nlohmann_json::nlohmann_json)
