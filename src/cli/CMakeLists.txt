find_package(CLI11 REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(costate-cli ${sources})
costate_configure(costate-cli)
costate_precompile(costate-cli fmt/format.h costate/costate.hpp)
set_target_properties(costate-cli PROPERTIES OUTPUT_NAME costate)
# The library does the heavy work. Optimising the rest would double its build.
target_compile_options(costate-cli PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O1>)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
target_include_directories(costate-cli PRIVATE ${PROJECT_SOURCE_DIR})
# It shares the library's helpers for files and text, which only the static library shows.
target_link_libraries(costate-cli PRIVATE costate CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
