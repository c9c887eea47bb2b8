# What is installed, the files by which others find it, and the packages of cpack.

include(CMakePackageConfigHelpers)

# CMake lets what is installed search the folders of the libraries that it links, but not those inside the project,
# where a conda environment may lie.
get_target_property(fmt_library fmt::fmt LOCATION)
set(inner_folders "")
foreach(library IN LISTS fmt_library COSTATE_LIBRARIES)
  cmake_path(IS_PREFIX CMAKE_SOURCE_DIR ${library} NORMALIZE in_source)
  cmake_path(IS_PREFIX CMAKE_BINARY_DIR ${library} NORMALIZE in_build)
  if(in_source OR in_build)
    cmake_path(GET library PARENT_PATH folder)
    list(APPEND inner_folders ${folder})
  endif()
endforeach()
list(REMOVE_DUPLICATES inner_folders)
function(costate_install_search_path target)
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH ${ARGN} ${inner_folders})
  set_property(TARGET ${target} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# Each library has its own file of targets, so a user of the shared one needs none of its dependencies' files.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/costate)
function(costate_install_library target kind)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${kind})
  costate_install_search_path(${target})
  install(TARGETS ${target} EXPORT costate-${kind} INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT costate-${kind} NAMESPACE costate:: DESTINATION ${package_dir})
endfunction()
costate_install_library(costate static)
costate_install_library(costate-shared shared)

if(TARGET costate-llvm)
  costate_install_search_path(costate-llvm)
  install(TARGETS costate-llvm DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

install(DIRECTORY include/costate TYPE INCLUDE)
install(FILES LICENSE README.md DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/costate)
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/costate)
if(TARGET costate-cli)
  costate_install_search_path(costate-cli $ORIGIN/${bin_to_lib})
  install(TARGETS costate-cli)
endif()

configure_package_config_file(cmake/costate-config.cmake.in package/costate-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(package/costate-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/costate-config.cmake
              ${PROJECT_BINARY_DIR}/package/costate-config-version.cmake DESTINATION ${package_dir})

# pkg-config. Its paths start from its own, so the prefix can be moved.
file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
set(pc_private ${fmt_library} ${COSTATE_LIBRARIES})
list(TRANSFORM pc_private REPLACE "MPI::MPI_CXX" "${MPI_CXX_LIBRARIES}")
if(COSTATE_HAS_CUDA)
  list(APPEND pc_private -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -lrt)
endif()
list(APPEND pc_private -lstdc++ -lm -ldl -pthread)
list(JOIN pc_private " " pc_private)
configure_file(cmake/costate.pc.in package/costate.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/costate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_VENDOR costate)
set(CPACK_PACKAGE_CONTACT "The costate project" CACHE STRING "The maintainer named in a Debian package")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/\\.git(/|$)" "^${PROJECT_SOURCE_DIR}/build[^/]*/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)

if(COSTATE_BUILD_TESTS)
  add_test(NAME package COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-package ${PROJECT_BINARY_DIR})
  set_tests_properties(package PROPERTIES
                       ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER};COSTATE_CACHE_DIR=${PROJECT_BINARY_DIR}/kernels")
endif()
