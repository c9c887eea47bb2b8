# Programs and files as each release knew them, run against the installed package by scripts/check-package.
# A release's folder is never edited: if one of its tests fails, the library has broken docs/compatibility.md.
cmake_minimum_required(VERSION 3.22)
project(costate_compatibility_tests LANGUAGES C CXX)
enable_testing()

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

add_subdirectory(0.1)
add_subdirectory(0.2)
