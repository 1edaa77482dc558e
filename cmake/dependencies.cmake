# Each of the engine's dependencies comes from the system if it is there, else from a pinned download.
# They are used as headers, so the module links to none of them.

option(WAYPOST_DOWNLOAD "Download dependencies that the system lacks" ON)

function(waypost_missing name packages)
  message(FATAL_ERROR
    "Waypost needs ${name}, which is not installed and could not be downloaded. Install it with\n"
    "  sudo apt-get install ${packages}\n")
endfunction()

# Sets ${result} to the directory that holds `header`.
function(waypost_headers result)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;HEADER;SUFFIX;URL;SHA256;INCLUDE" "")
  find_path(${result} ${arg_HEADER} PATH_SUFFIXES ${arg_SUFFIX})
  if(${result})
    return()
  endif()
  set(root ${PROJECT_BINARY_DIR}/downloads/${arg_NAME})
  if(WAYPOST_DOWNLOAD)
    file(DOWNLOAD ${arg_URL} ${root}.archive STATUS status INACTIVITY_TIMEOUT 30 TLS_VERIFY ON)
    list(GET status 0 code)
    if(code EQUAL 0)
      file(SHA256 ${root}.archive digest)
      if(NOT digest STREQUAL arg_SHA256)
        message(FATAL_ERROR "${arg_URL} has the SHA-256 ${digest}, not ${arg_SHA256}.")
      endif()
      file(ARCHIVE_EXTRACT INPUT ${root}.archive DESTINATION ${root})
      set(${result} ${root}/${arg_INCLUDE} CACHE PATH "" FORCE)
      return()
    endif()
  endif()
  waypost_missing(${arg_NAME} "libeigen3-dev libfmt-dev libxxhash-dev nlohmann-json3-dev")
endfunction()

waypost_headers(WAYPOST_EIGEN_INCLUDE NAME Eigen HEADER Eigen/Core SUFFIX eigen3 INCLUDE eigen-3.4.0
  URL https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
  SHA256 8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72)
waypost_headers(WAYPOST_FMT_INCLUDE NAME fmt HEADER fmt/format.h INCLUDE fmt-10.2.1/include
  URL https://github.com/fmtlib/fmt/archive/refs/tags/10.2.1.tar.gz
  SHA256 1250e4cc58bf06ee631567523f48848dc4596133e163f02615c97f78bab6c811)
waypost_headers(WAYPOST_JSON_INCLUDE NAME nlohmann-json HEADER nlohmann/json.hpp INCLUDE json/include
  URL https://github.com/nlohmann/json/releases/download/v3.11.3/json.tar.xz
  SHA256 d6c65aca6b1ed68e7a182f4757257b107ae403032760ed6ef121c9d55e81757d)
waypost_headers(WAYPOST_XXHASH_INCLUDE NAME xxHash HEADER xxhash.h INCLUDE xxHash-0.8.3
  URL https://github.com/Cyan4973/xxHash/archive/refs/tags/v0.8.3.tar.gz
  SHA256 aae608dfe8213dfd05d909a57718ef82f30722c392344583d3f39050c7f29a80)
