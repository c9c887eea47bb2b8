# Writes OUTPUT, a C++ file that holds the text of HEADERS (paths from ROOT, separated by commas).
string(REPLACE "," ";" headers "${HEADERS}")
set(entries "")
foreach(path IN LISTS headers)
  file(READ "${ROOT}/${path}" text)
  string(APPEND entries "      {\"${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include \"src/compile/source_text.hpp\"

std::span<const costate::detail::EmbeddedHeader> costate::detail::embedded_headers() {
  static constexpr EmbeddedHeader headers[] = {
${entries}  };
  return headers;
}
")
