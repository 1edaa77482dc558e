# Installs Plotly's script and its licence among the page's assets. They come from the plotly
# package, which is a build requirement, so that the page works where that package is absent.

execute_process(
  COMMAND ${Python_EXECUTABLE} -c [[
from importlib.metadata import files
wanted = ("plotly.min.js", "LICENSE.txt")
print(*(file.locate() for file in files("plotly") if file.name in wanted), sep=";", end="")
]]
  OUTPUT_VARIABLE plotly_files ERROR_QUIET)
list(LENGTH plotly_files plotly_file_count)
if(NOT plotly_file_count EQUAL 2)
  message(FATAL_ERROR "The build needs the plotly package, at the version in pyproject.toml. "
    "Install it for ${Python_EXECUTABLE}, or build with pip's build isolation.")
endif()
install(FILES ${plotly_files} DESTINATION waypost/_ui/page/assets/plotly COMPONENT python)
