# Joins the page's HTML, CSS and scripts into the C++ file OUTPUT.
set(assets "${CMAKE_CURRENT_LIST_DIR}/../page")
file(READ "${assets}/page.html" page)
file(READ "${assets}/page.css" style)

# The modules are joined into one scope, so their top-level names must differ. Only main.js uses
# another module as it loads, so it goes last.
file(GLOB scripts "${assets}/*.js")
list(REMOVE_ITEM scripts "${assets}/main.js")
set(script "")
foreach(file IN LISTS scripts ITEMS "${assets}/main.js")
  file(READ "${file}" text)
  string(REGEX REPLACE "\nimport [^;]*;" "" text "${text}")
  string(REPLACE "\nexport " "\n" text "${text}")
  string(APPEND script "${text}\n")
endforeach()

string(REPLACE "{{style}}" "${style}" page "${page}")
string(REPLACE "{{script}}" "${script}" page "${page}")
file(WRITE "${OUTPUT}" "namespace rankscope::report::page {
extern const char kTemplate[] = R\"page(${page})page\";
}
")
