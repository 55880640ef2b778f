# find_package(rawguard CONFIG) gives rawguard::rawguard, which serves every header in include/rawguard.
# Put the folder above `rawguard include-dir` on CMAKE_PREFIX_PATH.

if(NOT TARGET rawguard::rawguard)
  get_filename_component(_rawguard_include "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
  add_library(rawguard::rawguard INTERFACE IMPORTED)
  set_target_properties(rawguard::rawguard PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${_rawguard_include}"
    INTERFACE_COMPILE_FEATURES cxx_std_17
    INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
  unset(_rawguard_include)
endif()
