# Run by tilewright_embed with ROOT, FUNCTION, OUTPUT and FILES (separated by "|").
string(REPLACE "|" ";" files "${FILES}")
list(LENGTH files count)
set(rows "")
foreach(name IN LISTS files)
  file(READ ${ROOT}/${name} text)
  string(APPEND rows "      {\"${name}\"sv, R\"tw_embedded(${text})tw_embedded\"sv},\n")
endforeach()
file(WRITE ${OUTPUT} "#include <array>
#include <span>

#include \"support/embedded_file.h\"

namespace tilewright {
std::span<const EmbeddedFile> ${FUNCTION}() {
  using namespace std::string_view_literals;
  static constexpr std::array<EmbeddedFile, ${count}> kFiles{{
${rows}  }};
  return kFiles;
}
}  // namespace tilewright
")
