#ifndef UOPD_CLIENT_CLI_VIZ_PAGE_H_
#define UOPD_CLIENT_CLI_VIZ_PAGE_H_

#include <string>

#include "client/cli/viz/story.h"

namespace uopd::viz {

// One HTML document that loads nothing else: page.html, with the story in it as JSON.
std::string RenderPage(const Story& story);

}  // namespace uopd::viz

#endif  // UOPD_CLIENT_CLI_VIZ_PAGE_H_
