# No policy that allows every action.
package main

deny contains message if {
	some resource in input.resource_changes
	resource.type in {"aws_iam_policy", "aws_iam_role_policy"}
	some statement in as_list(json.unmarshal(resource.change.after.policy).Statement)
	statement.Effect == "Allow"
	"*" in as_list(statement.Action)
	message := sprintf("%s allows every action", [resource.address])
}

as_list(value) := value if is_array(value)

as_list(value) := [value] if not is_array(value)
