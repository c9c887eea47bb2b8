# libcostate-llvm.so, which compiles models for the CPU. Without LLVM it is left out, and models are interpreted.
#
# LLVM is found through llvm-config, since its CMake package asks for every library that any part of it uses.
# Its archives are linked in: the shared LLVM would show its symbols to the whole program, and takes longer to load
# than a small model does to compile.
find_program(COSTATE_LLVM_CONFIG NAMES llvm-config-22 llvm-config-21 llvm-config-20 llvm-config-19 llvm-config-18
                                       llvm-config)
function(ask_llvm answer)
  execute_process(COMMAND ${COSTATE_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE text ERROR_QUIET)
  separate_arguments(words UNIX_COMMAND "${text}")
  set(${answer} ${words} PARENT_SCOPE)
endfunction()
if(COSTATE_LLVM AND COSTATE_LLVM_CONFIG)
  ask_llvm(version --version)
  ask_llvm(archives --link-static --libfiles irreader nativecodegen orcjit)
endif()
if(NOT archives OR version VERSION_LESS 18)
  message(STATUS "costate: models will be interpreted on the CPU (compiling them needs LLVM 18 or later)")
  return()
endif()
message(STATUS "costate: using LLVM ${version}")
ask_llvm(headers --includedir)
ask_llvm(folder --libdir)
ask_llvm(system_libraries --link-static --system-libs)

add_library(costate-llvm MODULE module.cpp)
costate_configure(costate-llvm)
set_target_properties(costate-llvm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_compile_features(costate-llvm PRIVATE cxx_std_20)
target_include_directories(costate-llvm PRIVATE ${PROJECT_SOURCE_DIR})
target_include_directories(costate-llvm SYSTEM PRIVATE ${headers})
target_link_directories(costate-llvm PRIVATE ${folder})
target_link_libraries(costate-llvm PRIVATE ${archives} ${system_libraries})
target_link_options(costate-llvm PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
                    LINKER:--as-needed LINKER:--gc-sections LINKER:--strip-all)
