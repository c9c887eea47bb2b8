# The manual's code is compiled from the pages themselves: see extract.cmake. A block whose fence names a file,
# as in ```cpp examples/readme.cpp, is an excerpt of that file instead: see check.cmake.

# These pages are also run, and must not throw. The others need a GPU, or the reader's own code.
set(run accuracy constraints events external layers losses migrating model-file models tables tutorial)

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${PROJECT_SOURCE_DIR}/docs/*/*.md)
list(JOIN run "," run_list)
add_custom_command(OUTPUT blocks.cpp BYPRODUCTS blocks.c blocks.f90
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DRUN=${run_list} -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
  DEPENDS ${pages} extract.cmake pages.cmake VERBATIM)
add_executable(manual blocks.cpp)
costate_configure(manual)
target_include_directories(manual PRIVATE .)
target_compile_options(manual PRIVATE -O0 -Wno-unused-variable -Wno-unused-but-set-variable)
target_link_libraries(manual PRIVATE costate::costate)
costate_use_libraries(manual)

# The pages read examples/, and write files of their own.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/examples ${CMAKE_CURRENT_BINARY_DIR}/examples SYMBOLIC)
foreach(page IN LISTS run ITEMS model-blocks)
  add_test(NAME manual_${page} COMMAND manual ${page})
  set_tests_properties(manual_${page} PROPERTIES
                       ENVIRONMENT COSTATE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernels)
endforeach()
# The figures that the tutorial promises: the loss that the noise explains, and the true wing's peak.
set_tests_properties(manual_tutorial PROPERTIES PASS_REGULAR_EXPRESSION "loss 0\\.003[0-9]*\npeak 0\\.17[0-9]*, true 0\\.17")

add_test(NAME manual_text
         COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
add_test(NAME manual_c COMMAND ${CMAKE_CXX_COMPILER} -x c -std=c99 -fsyntax-only -Wall -Wextra -Werror
                               -I${PROJECT_SOURCE_DIR}/include blocks.c)
find_program(COSTATE_GFORTRAN gfortran)
if(COSTATE_GFORTRAN)
  add_test(NAME manual_fortran
           COMMAND ${COSTATE_GFORTRAN} -fsyntax-only ${PROJECT_SOURCE_DIR}/include/costate/costate.f90 blocks.f90)
endif()
