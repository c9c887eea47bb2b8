# Writes the manual's code into the current folder, as blocks.cpp, blocks.c and blocks.f90.
#
# A page becomes a function. Each C++ block opens a scope within the one before, so it can use earlier names or
# declare them again. So does each C block. A model block is parsed. The Fortran block is a whole program.
cmake_minimum_required(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/pages.cmake)

macro(extract)
  set(origin "#line ${line} \"${ROOT}/${page}\"\n")
  if(source)
    # An excerpt, which check.cmake compares with its file.
  elseif(language STREQUAL "cpp")
    string(REGEX MATCHALL "#include <[^>]*>\n" found "${code}")
    string(APPEND includes ${found})
    string(REGEX REPLACE "#include <[^>]*>" "" code "${code}")
    string(APPEND body "{\n${origin}${code}")
    string(APPEND ends "}")
  elseif(language STREQUAL "model")
    string(APPEND models "cs::ModelFile::parse(R\"model(${code})model\", \"${page}, from line ${line}\");\n")
  elseif(language STREQUAL "c")
    string(APPEND c "{\n${origin}${code}")
    string(APPEND c_ends "}")
  elseif(language STREQUAL "fortran")
    string(APPEND fortran "${code}")
  endif()
endmacro()

string(REPLACE "," ";" RUN "${RUN}")
foreach(page IN LISTS pages)
  set(body "")
  set(ends "")
  for_each_block(extract)
  cmake_path(GET page STEM stem)
  string(MAKE_C_IDENTIFIER ${stem} name)
  if(body STREQUAL "")
    continue()
  endif()
  # Nothing is generated for an inline function that is not called, so its context needs no definitions.
  string(APPEND functions "namespace ${name}_page {\ninline int run() {\n${body}${ends}\nreturn 0;\n}\n}\n")
  if(stem IN_LIST RUN)
    string(APPEND calls "if (page == \"${stem}\") return ${name}_page::run();\n")
  endif()
endforeach()

file(WRITE blocks.c "#include <costate/costate.h>\nvoid check(int status);\nvoid run(void) {\n${c}${c_ends}}\n")
file(WRITE blocks.f90 "${fortran}")
file(WRITE blocks.cpp "#include \"context.hpp\"
${includes}
${functions}
int main(int argc, char** argv) {
const std::string page = argc == 2 ? argv[1] : \"\";
${calls}
if (page != \"model-blocks\") return 2;
${models}
}
")
