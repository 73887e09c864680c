# No remote login from the whole internet.
package main

deny contains message if {
	some resource in input.resource_changes
	resource.type == "aws_vpc_security_group_ingress_rule"
	rule := resource.change.after
	rule.cidr_ipv4 == "0.0.0.0/0"
	some port in {22, 3389}
	rule.from_port <= port
	port <= rule.to_port
	message := sprintf("%s opens port %d to the internet", [resource.address, port])
}
