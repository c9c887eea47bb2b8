# KLU, SUNDIALS, libzip, Expat and Boost, found by their files. SuiteSparse 5 has no CMake package, that of SUNDIALS
# asks for whatever its other solvers were built with, and that of libzip for its programs.

find_path(COSTATE_KLU_INCLUDE_DIR klu.h PATH_SUFFIXES suitesparse)
find_library(COSTATE_KLU_LIBRARY klu)
if(NOT COSTATE_KLU_INCLUDE_DIR OR NOT COSTATE_KLU_LIBRARY)
  message(FATAL_ERROR "costate needs KLU: install libsuitesparse-dev (Debian) or suitesparse (conda-forge), "
                      "or add its prefix to CMAKE_PREFIX_PATH")
endif()

find_path(COSTATE_SUNDIALS_INCLUDE_DIR sundials/sundials_config.h)
set(sundials_advice "costate needs SUNDIALS 6.4 or later: install libsundials-dev (Debian) or sundials "
                    "(conda-forge), or add its prefix to CMAKE_PREFIX_PATH")
if(NOT COSTATE_SUNDIALS_INCLUDE_DIR)
  message(FATAL_ERROR ${sundials_advice})
endif()
file(READ ${COSTATE_SUNDIALS_INCLUDE_DIR}/sundials/sundials_config.h sundials_config)
string(REGEX MATCH "#define SUNDIALS_VERSION \"([0-9.]+)" sundials_version "${sundials_config}")
set(sundials_version "${CMAKE_MATCH_1}")
if(sundials_version VERSION_LESS 6.4)
  message(FATAL_ERROR ${sundials_advice} " (found ${sundials_version})")
endif()

set(COSTATE_LIBRARIES ${COSTATE_KLU_LIBRARY})
set(sundials_parts cvodes idas nvecserial sunlinsolspgmr)
if(sundials_version VERSION_GREATER_EQUAL 7)
  list(APPEND sundials_parts core)
  # If version 7 was built with MPI, even its serial headers include mpi.h.
  if(sundials_config MATCHES "#define SUNDIALS_MPI_ENABLED 1")
    set(MPI_CXX_SKIP_MPICXX ON)
    find_package(MPI REQUIRED COMPONENTS CXX)
    list(APPEND COSTATE_LIBRARIES MPI::MPI_CXX)
  endif()
endif()
foreach(part IN LISTS sundials_parts)
  find_library(COSTATE_SUNDIALS_${part}_LIBRARY sundials_${part}
               HINTS ${COSTATE_SUNDIALS_INCLUDE_DIR}/../lib REQUIRED)
  list(APPEND COSTATE_SUNDIALS_LIBRARIES ${COSTATE_SUNDIALS_${part}_LIBRARY})
endforeach()
list(APPEND COSTATE_LIBRARIES ${COSTATE_SUNDIALS_LIBRARIES})

# The shared library takes in SUNDIALS's archives and hides them, so that a program may have any SUNDIALS of its own.
# That needs archives that are position independent, as Debian's are.
list(TRANSFORM COSTATE_SUNDIALS_LIBRARIES REPLACE "\\.so$" ".a" OUTPUT_VARIABLE archives)
include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_FLAGS -fPIC)
set(CMAKE_REQUIRED_LINK_OPTIONS -shared LINKER:--exclude-libs,ALL)
set(CMAKE_REQUIRED_LIBRARIES ${archives})
check_cxx_source_compiles("extern \"C\" int CVode(); int main() { return CVode(); }" COSTATE_HIDES_SUNDIALS)
cmake_pop_check_state()
if(COSTATE_HIDES_SUNDIALS)
  set(COSTATE_SUNDIALS_ARCHIVES ${archives})
endif()

find_path(COSTATE_ZIP_INCLUDE_DIR zip.h)
find_library(COSTATE_ZIP_LIBRARY zip)
find_path(COSTATE_EXPAT_INCLUDE_DIR expat.h)
find_library(COSTATE_EXPAT_LIBRARY expat)
if(NOT COSTATE_ZIP_INCLUDE_DIR OR NOT COSTATE_ZIP_LIBRARY OR NOT COSTATE_EXPAT_INCLUDE_DIR OR NOT COSTATE_EXPAT_LIBRARY)
  message(FATAL_ERROR "costate needs libzip and Expat: install libzip-dev and libexpat1-dev (Debian) or libzip and "
                      "expat (conda-forge), or add their prefix to CMAKE_PREFIX_PATH")
endif()
list(APPEND COSTATE_LIBRARIES ${COSTATE_ZIP_LIBRARY} ${COSTATE_EXPAT_LIBRARY})

find_path(COSTATE_BOOST_INCLUDE_DIR boost/numeric/odeint.hpp)
if(NOT COSTATE_BOOST_INCLUDE_DIR)
  message(FATAL_ERROR "costate needs the headers of Boost: install libboost-dev (Debian) or libboost-headers "
                      "(conda-forge), or add their prefix to CMAKE_PREFIX_PATH")
endif()

function(costate_use_libraries target)
  set_source_files_properties(src/linear/sparse_factors.cpp PROPERTIES INCLUDE_DIRECTORIES ${COSTATE_KLU_INCLUDE_DIR})
  target_include_directories(${target} SYSTEM PRIVATE ${COSTATE_SUNDIALS_INCLUDE_DIR} ${COSTATE_BOOST_INCLUDE_DIR}
                             ${COSTATE_ZIP_INCLUDE_DIR} ${COSTATE_EXPAT_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE ${COSTATE_LIBRARIES})
endfunction()
