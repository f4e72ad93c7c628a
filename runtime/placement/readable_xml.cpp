#include "runtime/os/text.hpp"
#include "runtime/placement/topology.hpp"

namespace rankscope::placement {
namespace {

// Format 3 has a bit for each kind of device, where format 2 has a number.
char device_type_in_format_2(unsigned bits) {
  constexpr std::pair<unsigned, char> kTypes[] = {
      {32, '3'}, {16, '2'}, {8, '5'}, {4, '1'}, {64, '4'}};
  for (const auto& [bit, number] : kTypes) {
    if ((bits & bit) != 0) return number;
  }
  return '0';
}

// What follows the objects is left out: format 2 lacks some of it, and no plan needs any.
std::string in_format_2(std::string_view xml) {
  constexpr std::string_view kType = "osdev_type=\"";
  constexpr std::string_view kEnd = "</object>";
  xml = xml.substr(0, xml.rfind(kEnd) + kEnd.size());
  xml.remove_prefix(xml.find('>') + 1);
  std::string result = "<topology version=\"2.0\">";
  for (std::size_t at = 0; (at = xml.find(kType)) != std::string_view::npos;) {
    result += xml.substr(0, at + kType.size());
    xml.remove_prefix(at + kType.size());
    const std::string_view bits = xml.substr(0, xml.find('"'));
    result += device_type_in_format_2(os::to_integer<unsigned>(bits).value_or(0));
    xml.remove_prefix(bits.size());
  }
  return result.append(xml).append("\n</topology>\n");
}

}  // namespace

std::string readable_xml(std::string_view saved) {
  // The parser takes no byte-order mark, comment or blank before the element, and no carriage
  // return.
  std::string xml(saved.substr(saved.find("<topology")));
  std::erase(xml, '\r');
  return xml.starts_with("<topology version=\"3.") ? in_format_2(xml) : xml;
}

}  // namespace rankscope::placement
