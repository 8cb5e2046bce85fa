# A wheel holds the libraries that the CPU back end uses, so it needs none of the build packages.

set(bundle burnish/lib)
set_target_properties(burnish PROPERTIES INSTALL_RPATH $ORIGIN/lib)
# The tool lands in the environment's bin, and the package in one of these.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
foreach(packages lib/${python}/site-packages lib/${python}/dist-packages lib64/${python}/site-packages)
  set_property(TARGET burnish_tool APPEND PROPERTY INSTALL_RPATH $ORIGIN/../${packages}/${bundle})
endforeach()

# A wheel cannot hold links, so the file itself gets the name that the loader asks for.
function(bundle_library name debian_package)
  find_library(BURNISH_LIBRARY_${name} ${name} HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  if(NOT BURNISH_LIBRARY_${name})
    return()
  endif()
  file(REAL_PATH ${BURNISH_LIBRARY_${name}} path)
  cmake_path(GET path FILENAME file)
  if(NOT file MATCHES "^lib${name}\\.so\\.[0-9]+")
    return()
  endif()
  install(FILES ${path} DESTINATION ${bundle} RENAME ${CMAKE_MATCH_0})
  file(GLOB notices /usr/share/doc/${debian_package}/copyright)
  foreach(notice IN LISTS notices)
    install(FILES ${notice} DESTINATION ${bundle} RENAME lib${name}.copyright)
  endforeach()
endfunction()

bundle_library(gomp libgomp1)
bundle_library(dnnl libdnnl-dev)
# Debian's oneDNN links it.
bundle_library(OpenCL ocl-icd-libopencl1)
