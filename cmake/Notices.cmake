# A wheel carries the notices and licence texts of all that is compiled into it or bundled with it.
# They are taken from the packages that the build uses, so they are those of the very versions.

option(BURNISH_NOTICES_REQUIRED "Fail where a notice cannot be found" OFF)

set(notices ${SKBUILD_METADATA_DIR}/licenses/third-party)
set(notice_index ${PROJECT_BINARY_DIR}/generated/notices/README)
file(WRITE ${notice_index} [[
This wheel holds code of the projects below. Each has a file here with its notices. Where one refers
to /usr/share/common-licenses, that text is here too, under the same name.

The libraries in burnish/lib are the distribution's own, changed only in their names and search
paths. The source of each is the source package named below: `apt-get source NAME=VERSION` fetches
it. Debian keeps every version at https://snapshot.debian.org, and Ubuntu at https://launchpad.net.

]])
install(FILES ${notice_index} DESTINATION ${notices})

function(install_notice project origin)
  file(APPEND ${notice_index} "${project}: ${origin}\n")
  if(NOT ARGN AND BURNISH_NOTICES_REQUIRED)
    message(FATAL_ERROR "The notice of ${project} was not found. Build on Debian or Ubuntu, with "
      "/usr/share/doc installed.")
  elseif(NOT ARGN)
    message(WARNING "The notice of ${project} was not found, so do not pass this wheel on.")
  endif()
  set(whole "")
  foreach(path IN LISTS ARGN)
    file(READ ${path} text)
    string(APPEND whole "${text}")
  endforeach()
  file(WRITE ${PROJECT_BINARY_DIR}/generated/notices/${project} "${whole}")
  install(FILES ${PROJECT_BINARY_DIR}/generated/notices/${project} DESTINATION ${notices})
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" cited "${whole}")
  list(REMOVE_DUPLICATES cited)
  foreach(licence IN LISTS cited)
    cmake_path(GET licence FILENAME name)
    file(REAL_PATH ${licence} licence)
    install(FILES ${licence} DESTINATION ${notices} RENAME ${name})
  endforeach()
endfunction()

# Any further names are those of its folder in /usr/share/licenses, on other distributions.
function(add_notice project debian_package)
  execute_process(
    COMMAND dpkg-query -W "-f=source package \${source:Package}=\${source:Version}" ${debian_package}
    OUTPUT_VARIABLE origin ERROR_QUIET)
  file(GLOB found /usr/share/doc/${debian_package}/copyright)
  foreach(name ${project} ${ARGN})
    if(NOT found)
      file(GLOB_RECURSE found /usr/share/licenses/${name}/*)
    endif()
  endforeach()
  install_notice(${project} "${origin}" ${found})
endfunction()

add_notice(fmt libfmt-dev)
add_notice(highway libhwy-dev)
add_notice(nlohmann-json nlohmann-json3-dev)
add_notice(protozero libprotozero-dev)
add_notice(xxhash libxxhash-dev)

file(GLOB found ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
install_notice(nanobind "from its wheel" ${found})
# nanobind holds it, and has its licence only at the top of each header.
file(READ ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h header)
string(FIND "${header}" "#ifndef" end)
string(SUBSTRING "${header}" 0 ${end} header)
file(WRITE ${PROJECT_BINARY_DIR}/generated/robin_map_notice "${header}")
install_notice(robin-map "within nanobind" ${PROJECT_BINARY_DIR}/generated/robin_map_notice)
