include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(SKBUILD)
  # A wheel holds the tool as a script, and all else inside the Python package.
  set(tool_folder ${SKBUILD_SCRIPTS_DIR})
  set(library_folder burnish)
  set(header_folder burnish/include)
  set(config_folder burnish/cmake)
  install(TARGETS burnish_python DESTINATION ${library_folder})
  install(TARGETS burnish_tensorrt DESTINATION ${library_folder}/tensorrt)
  if(BURNISH_TESTS)
    install(TARGETS burnish_faults DESTINATION ${library_folder})
  endif()
else()
  set(tool_folder ${CMAKE_INSTALL_BINDIR})
  set(library_folder ${CMAKE_INSTALL_LIBDIR})
  set(header_folder ${CMAKE_INSTALL_INCLUDEDIR})
  set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/burnish)
endif()

install(TARGETS burnish_tool DESTINATION ${tool_folder})
install(TARGETS burnish EXPORT burnish
  DESTINATION ${library_folder} INCLUDES DESTINATION ${header_folder})
install(DIRECTORY include/burnish DESTINATION ${header_folder})
install(EXPORT burnish NAMESPACE burnish:: FILE burnishConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(burnishConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/burnishConfigVersion.cmake DESTINATION ${config_folder})

# A build with tests is used where its build packages are, and is installed after every edit.
if(SKBUILD AND NOT BURNISH_TESTS)
  include(cmake/Notices.cmake)
  include(cmake/CpuLibraries.cmake)
endif()
