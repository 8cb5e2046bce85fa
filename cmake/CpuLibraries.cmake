# A wheel holds the libraries that the CPU back end uses, so it needs none of the build packages.
# Each gets a name of its own, so that neither burnish nor PyTorch is ever given the other's copy.

find_program(PATCHELF patchelf REQUIRED)

set(bundle burnish/lib)
set_target_properties(burnish PROPERTIES INSTALL_RPATH $ORIGIN/lib)
# The tool lands in the environment's bin, and the package in one of these. A wheel for the stable
# ABI may be installed for any later Python.
find_package(Python REQUIRED COMPONENTS Interpreter)
set(minors ${Python_VERSION_MINOR})
if(SKBUILD_SABI_COMPONENT)
  foreach(minor RANGE 12 24)
    list(APPEND minors ${minor})
  endforeach()
  list(REMOVE_DUPLICATES minors)
endif()
# The first is for pip's --target.
set(folders .)
foreach(minor IN LISTS minors)
  list(APPEND folders lib/python3.${minor}/site-packages lib/python3.${minor}/dist-packages
    lib64/python3.${minor}/site-packages)
endforeach()
list(TRANSFORM folders REPLACE .+ "$ORIGIN/../\\0/${bundle}")
set_target_properties(burnish_tool PROPERTIES INSTALL_RPATH "${folders}")

function(patch_installed file)
  install(CODE "execute_process(COMMAND [[${PATCHELF}]] ${ARGN} \"${file}\" COMMAND_ERROR_IS_FATAL ANY)")
endfunction()

set(prefix "\${CMAKE_INSTALL_PREFIX}")
set(users ${prefix}/burnish/libburnish.so ${SKBUILD_SCRIPTS_DIR}/burnish)
set(renamings "")

# A wheel cannot hold links, so the file itself gets the name that the loader asks for.
function(bundle_library name)
  find_library(BURNISH_LIBRARY_${name} ${name} HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
  if(NOT BURNISH_LIBRARY_${name})
    return()
  endif()
  file(REAL_PATH ${BURNISH_LIBRARY_${name}} path)
  cmake_path(GET path FILENAME file)
  if(NOT file MATCHES "^lib(${name}\\.so\\.[0-9]+)")
    return()
  endif()
  set(private libburnish_${CMAKE_MATCH_1})
  list(APPEND renamings "--replace-needed ${CMAKE_MATCH_0} ${private}")
  list(APPEND users ${prefix}/${bundle}/${private})
  install(FILES ${path} DESTINATION ${bundle} RENAME ${private})
  patch_installed(${prefix}/${bundle}/${private} "--set-soname ${private}")
  patch_installed(${prefix}/${bundle}/${private} "--set-rpath [[$ORIGIN]]")
  add_notice(${ARGN})
  return(PROPAGATE renamings users)
endfunction()

bundle_library(gomp libgomp libgomp1 gcc-libs)
bundle_library(dnnl oneDNN libdnnl-dev onednn)
# Debian's oneDNN links it.
bundle_library(OpenCL ocl-icd ocl-icd-libopencl1)

list(JOIN renamings " " renamings)
foreach(user IN LISTS users)
  patch_installed(${user} "${renamings}")
endforeach()
