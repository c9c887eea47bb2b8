# Tests of the installed package, which scripts/check-package runs. They link the static library, since the
# example projects link the shared one.
cmake_minimum_required(VERSION 3.22)
project(costate_package_tests LANGUAGES C CXX)
enable_testing()

set(COSTATE_STATIC ON)
find_package(costate 0.1 REQUIRED)

add_executable(guest guest.cpp)
target_link_libraries(guest PRIVATE costate::costate)
add_test(NAME guest COMMAND guest)

add_executable(guest_c guest.c)
set_target_properties(guest_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(guest_c PRIVATE -Wall -Wextra -Wpedantic -Werror)
target_link_libraries(guest_c PRIVATE costate::costate)
add_test(NAME guest_c COMMAND guest_c)

# With the shared library, whose SUNDIALS a program could replace.
find_library(shared costate HINTS ${costate_DIR}/../.. REQUIRED)
add_executable(other_sundials other_sundials.c)
set_target_properties(other_sundials PROPERTIES ENABLE_EXPORTS ON)
target_include_directories(other_sundials PRIVATE ${costate_INCLUDE_DIR})
target_link_libraries(other_sundials PRIVATE ${shared})
add_test(NAME other_sundials COMMAND other_sundials)

# It has the SUNDIALS that the static library brings.
find_path(sundials_headers cvodes/cvodes.h)
if(sundials_headers)
  add_executable(fast_math fast_math.cpp)
  target_compile_options(fast_math PRIVATE -O2 -ffast-math)
  target_include_directories(fast_math PRIVATE ${sundials_headers})
  target_link_libraries(fast_math PRIVATE costate::costate)
  add_test(NAME fast_math COMMAND fast_math)
endif()

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
  add_executable(guest_fortran ${costate_FORTRAN_MODULE} guest.f90)
  target_compile_options(guest_fortran PRIVATE $<$<Fortran_COMPILER_ID:GNU>:-ffpe-trap=invalid,zero,overflow>)
  target_link_libraries(guest_fortran PRIVATE costate::costate)
  add_test(NAME guest_fortran COMMAND guest_fortran)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(NOT MPI_FOUND)
  add_test(NAME mpi COMMAND ${CMAKE_COMMAND} -E echo "skipped for want of MPI")
  set_tests_properties(mpi PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
  return()
endif()

find_package(GTest REQUIRED)
add_executable(mpi_test mpi_test.cpp)
target_link_libraries(mpi_test PRIVATE costate::costate MPI::MPI_CXX GTest::gmock)
foreach(ranks 1 2 4)
  add_test(NAME mpi_${ranks}
           COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:mpi_test> --gtest_brief=1)
endforeach()
